from robustqa.ner.tagger import tag_logits
