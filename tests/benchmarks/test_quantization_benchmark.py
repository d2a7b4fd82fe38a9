import numpy as np
from quantization import Measurement, format_cells


def test_format_cells_weights_sets_equally_and_reports_both_accuracies():
    labels = np.array([0, 0, 0, 1])
    # The export loses the only image of class 1: 25 points of top-1, and 50 per class.
    changed = Measurement(10, labels, labels, 0 * labels, 3.0 - labels, labels == 1)
    unchanged = Measurement(20, labels[2:], labels[2:], labels[2:], np.ones(2), np.ones(2, bool))
    actual = [cell.partition(" (")[0] for cell in format_cells([changed, unchanged])]
    assert actual == ["15.0", "3 of 6", "100.0", "-12.50", "-25.00", "87.5", "2.00"]
