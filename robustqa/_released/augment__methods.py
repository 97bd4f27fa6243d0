from robustqa.augment.methods import AugmentSettings

Settings = AugmentSettings
