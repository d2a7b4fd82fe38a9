{
"format": 1,
"splits": {
"seed=0 test_fraction=0.2": {
"test": [
"a4ayc_80",
"vzFsOHsI"
],
"train": [
"1HNeOiZe"
]
}
}
}
