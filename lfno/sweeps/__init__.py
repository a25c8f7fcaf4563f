"""Many fits as the trials of an Optuna study: a sweep file of Weights & Biases, or a grid."""
