# Two processes over gloo, to try DDP without a GPU.
trainer: {accelerator: cpu, devices: 2, strategy: ddp}
