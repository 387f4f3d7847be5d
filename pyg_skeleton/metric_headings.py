"""The heading of each metric in printed tables, plots and reports, in display order."""

FRACTION_HEADINGS = {
    "top1": "top-1",
    "top5": "top-5",
    "mean_class_accuracy": "mean class accuracy",
    "accuracy": "accuracy",
    "mAP": "mAP",
    "macro_f1": "macro F1",
    "micro_f1": "micro F1",
    "frame_f1": "frame F1",
    "mean_average_precision": "mAP",
    "average_precision": "AP",
    "f1_at_10": "F1@10",
    "f1_at_25": "F1@25",
    "f1_at_50": "F1@50",
    "edit_score": "edit score",
    "event_f1": "event F1",
    "precision": "precision",
    "recall": "recall",
    "f1": "F1",
    "sensitivity": "sensitivity",
    "specificity": "specificity",
}
METRIC_HEADINGS = FRACTION_HEADINGS | {
    "mae": "MAE",
    "rmse": "RMSE",
    "spearman": "Spearman",
    "baseline_mae": "MAE of the training mean",
}


def get_headings(*keys: str) -> dict[str, str]:
    return {key: METRIC_HEADINGS[key] for key in keys}
