"""Options of the phone recognizers, and of the systems that use their lattices."""

from dataclasses import dataclass

from lidrec.config.options import option


@dataclass(frozen=True)
class PhonesConfig:
    num_recognisers: int = option(5, "number of parallel monophone recognizers", low=1, high=50)
    triphones: bool = option(False, "add a tied-state triphone recognizer")
    min_minutes: float = option(15.0, "transcribed speech that gives a language its own recognizer", low=0.1)
    synthetic_minutes: float = option(
        8.0, "synthetic speech that bootstraps a recognizer without transcripts", low=0.2, high=600
    )
    lexicon: str = option("", "a Kaldi lexicon, or a directory with a LANGUAGE.txt per language", path=True)
    voices: str = option("", "a file of further `LABEL VOICE` lines, as in conf/voices.conf", path=True)
    max_phones: int = option(64, "maximum size of a phone set; rare phones are merged", low=4, high=128)

    num_gauss: int = option(1000, "maximum number of Gaussians of a monophone recognizer", low=10, high=50000)
    num_leaves: int = option(600, "maximum number of tied triphone states", low=10, high=5000)
    num_iters: int = option(18, "training iterations on transcribed speech", low=2, high=200)
    retrain_iters: int = option(0, "further iterations on the training set's best paths", low=0, high=100)
    synthetic_iters: int = option(
        12, "the same, for recognizers bootstrapped on synthetic speech", low=0, high=100
    )
    frames_per_gauss: int = option(80, "frames sampled per Gaussian in an iteration", low=10, high=100000)

    net: bool = option(True, "with a phone corpus, replace the GMMs of its recognizers with a DNN")
    net_layers: tuple[int, ...] = option((256, 256, 256), "size of each hidden layer", low=8, high=8192)
    net_hours: float = option(6.0, "speech that the DNN trains on, with augmented copies", low=0.01, high=500)

    beam: float = option(2.0, "lattice beam, at an acoustic scale of 0.1", low=0, high=10)
    frame_step: int = option(2, "decode, and compute bottleneck features, on one in N frames", low=1, high=3)
    prior_weight: float = option(0.1, "weight of the phone unigram in decoding", low=0, high=10)
    copies: int = option(1, "maximum number of augmented copies of train to decode", low=0, high=32)

    recogniser_dir: str = option("", "use these recognizers: another run's exp/plp/recognisers", path=True)
    lattice_dir: tuple[str, ...] = option(
        (), "a directory of your own lattices or CTM files; once per recognizer", path=True, repeat=True
    )


@dataclass(frozen=True)
class PprlmConfig:
    best_path: bool = option(False, "count n-grams on the best path, not over the lattice")
    acoustic_scale: float = option(0.12, "weight of the acoustic costs in counting", low=0.001, high=10)
    num_trigrams: int = option(10000, "maximum number of trigrams per recognizer", low=0, high=1000000)
    relevance: float = option(12.0, "MAP relevance factor: background counts per history", low=0.01)
    groups: int = option(1, "speaker groups per language; two are by gender", low=1, high=16)
    acoustic_scores: bool = option(False, "append the recognizers' acoustic scores to the score vector")
    backend: str = option(
        "auto",
        "back end; auto: sum, unless a trained one is significantly better in cross-validation",
        choices=("auto", "sum", "gaussian", "net", "pairwise_svm"),
    )
    paper_systems: bool = option(False, "also run the paper's ten systems")

    bottleneck_svm: bool = option(True, "also run GMM-SVM on the phone DNN's bottleneck features")

    svm_ngrams: int = option(
        3000, "n-grams per recognizer in the n-gram SVM; 0: no such system", low=0, high=100000
    )
    svm_power: float = option(0.6, "exponent of the n-gram frequencies; 1 is plain TF-LLR", low=0.1, high=1)
    svm_cost: float = option(0.5, "C of the n-gram SVM", low=1e-6, high=1e6)
    svm_keep: int = option(0, "features that each language's SVM keeps; 0: all", low=0)
