# Every GPU of a node. Add --trainer.num_nodes under torchrun or SLURM.
trainer: {accelerator: gpu, devices: -1, strategy: ddp}
