# Needs the `slurm` extra. Each retry doubles a job's memory and run time.
executor: slurm
jobs: 100
local-cores: 2
retries: 2
keep-going: true
latency-wait: 60
# default-resources:
#   slurm_account: my_account
#   slurm_partition: my_partition
# set-resources:  # a trial asks for a GPU, unless it sets `gpu: false`
#   trial:
#     slurm_partition: my_gpu_partition
