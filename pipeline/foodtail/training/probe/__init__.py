"""The name-anchored linear probe: fitting, cross-validation and calibration."""
