# The published network predicts links, and its ranking metrics are too noisy to choose it by.
metric: auroc
