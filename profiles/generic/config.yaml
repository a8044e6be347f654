# Needs the `generic` extra. Keep the submit command of your scheduler; runtime is in minutes.
executor: cluster-generic
jobs: 100
local-cores: 2
retries: 2
keep-going: true
latency-wait: 60
default-resources:
  gpu: 0  # a trial asks for one, unless it sets `gpu: false`

# PBS. Without a cluster-generic-status-cmd for your site, Snakemake keeps waiting for a job
# that the scheduler kills outright.
cluster-generic-submit-cmd: >-
  qsub -V -N {rule} -j oe -o results/logs
  -l select=1:ncpus={threads}:mem={resources.mem_mb}mb$([ {resources.gpu} = 0 ] || echo :ngpus={resources.gpu})
  -l walltime=$(({resources.runtime} * 60))
cluster-generic-cancel-cmd: qdel

# SGE counts memory for each slot.
# cluster-generic-submit-cmd: >-
#   qsub -terse -V -cwd -N {rule} -j y -o results/logs -pe smp {threads}
#   -l h_vmem=$(({resources.mem_mb} / {threads}))M -l h_rt=$(({resources.runtime} * 60))
#   $([ {resources.gpu} = 0 ] || echo -l gpu={resources.gpu})

# LSF
# cluster-generic-submit-cmd: >-
#   bsub -J {rule} -o results/logs/%J.out -n {threads} -R "span[hosts=1]"
#   -M {resources.mem_mb}MB -W {resources.runtime} $([ {resources.gpu} = 0 ] || echo -gpu num={resources.gpu})
# cluster-generic-cancel-cmd: bkill
