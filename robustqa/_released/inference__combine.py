from robustqa.inference.combine import average_logits

average = average_logits
