from robustqa.inference.selection import choose_per_dataset

select = choose_per_dataset
