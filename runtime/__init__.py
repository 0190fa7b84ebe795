"""Run an exported model. Nothing here needs torch or the onnx package."""

from urma.runtime.drift_check import Drift, drift
from urma.runtime.info import ModelInfo
from urma.runtime.prediction import PredictedFiles, predict
from urma.runtime.segmenter import Prediction, Segmenter
from urma.runtime.sources import SourceFrame, read_frames

__all__ = [
    "Drift",
    "ModelInfo",
    "PredictedFiles",
    "Prediction",
    "Segmenter",
    "SourceFrame",
    "drift",
    "predict",
    "read_frames",
]
