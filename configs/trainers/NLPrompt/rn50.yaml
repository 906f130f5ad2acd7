# The recipe of the NLPrompt, TecoPrompt and JoAPR papers.
MODEL: {BACKBONE: {NAME: RN50}}
OPTIM:
  {NAME: sgd, LR: 0.002, MAX_EPOCH: 200, LR_SCHEDULER: cosine, WARMUP_EPOCH: 1, WARMUP_TYPE: constant}
DATALOADER: {TRAIN_X: {BATCH_SIZE: 32}, TEST: {BATCH_SIZE: 100}}
TRAIN: {PRINT_FREQ: 5}
INPUT:
  # In 200 epochs a prompt learns fewer crops by heart.
  VIEWS: 7
  TRANSFORMS: [random_resized_crop, random_flip, normalize]
  INTERPOLATION: bicubic
  # CLIP's statistics. Dassl's defaults are ImageNet's.
  PIXEL_MEAN: [0.48145466, 0.4578275, 0.40821073]
  PIXEL_STD: [0.26862954, 0.26130258, 0.27577711]
