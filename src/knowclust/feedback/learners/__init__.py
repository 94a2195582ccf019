"""Learners that reach the clustering that a teacher has in mind, from requests to split and merge."""

from knowclust.feedback.learners.grids import Boxes, Margin
from knowclust.feedback.learners.intervals import DynamicIntervals, Intervals
from knowclust.feedback.learners.protocol import Learner, Lesson, Merge, Split, Teacher, teach
from knowclust.feedback.learners.trees import LocalEdits, StrictSeparation, ThresholdSeparation
from knowclust.feedback.learners.version_space import VersionSpace

__all__ = [
    "Boxes",
    "DynamicIntervals",
    "Intervals",
    "Learner",
    "Lesson",
    "LocalEdits",
    "Margin",
    "Merge",
    "Split",
    "StrictSeparation",
    "Teacher",
    "ThresholdSeparation",
    "VersionSpace",
    "teach",
]
