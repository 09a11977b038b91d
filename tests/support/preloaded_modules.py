"""The first script that the tests' fork server runs. It keeps these modules, which others import lazily."""

# ruff: noqa: F401
import scipy.optimize
import sklearn.linear_model
import sklearn.svm

import lidrec.cli.identify
import lidrec.evaluation.plot_files
import lidrec.segmentation.transcoding
import lidrec.utils.jit
