"""Stage 0 and the data tools: reading corpora, splitting them, and Kaldi data directories."""
