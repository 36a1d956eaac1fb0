"""Each rank contributes its number plus one, and all get the sum."""

import torch
from torch import distributed

distributed.init_process_group("gloo")
rank = distributed.get_rank()
value = torch.tensor([rank + 1])
distributed.all_reduce(value)
print(f"rank {rank} of {distributed.get_world_size()} has the sum {value.item()}")
distributed.destroy_process_group()
