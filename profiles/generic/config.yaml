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
# that the scheduler kills outright. If GPUs have a queue of their own, add it beside `ngpus`.
cluster-generic-submit-cmd: >-
  qsub -V -N {rule} -j oe -o results/logs
  -l select=1:ncpus={threads}:mem={resources.mem_mb}mb$([ {resources.gpu} = 0 ] || echo :ngpus={resources.gpu})
  -l walltime=$(({resources.runtime} * 60))
cluster-generic-cancel-cmd: qdel

# SGE counts memory for each slot. Do not use `h_vmem`: it limits virtual memory, of which even a
# small job maps 2 GB.
# cluster-generic-submit-cmd: >-
#   qsub -terse -V -cwd -N {rule} -j y -o results/logs -pe smp {threads}
#   -l mem_free=$(({resources.mem_mb} / {threads}))M -l h_rt=$(({resources.runtime} * 60))
#   $([ {resources.gpu} = 0 ] || echo -l gpu={resources.gpu})
# cluster-generic-cancel-cmd: qdel

# LSF answers with a sentence, of which Snakemake needs only the job's number.
# cluster-generic-submit-cmd: >-
#   bash -o pipefail -c 'bsub -J {rule} -o results/logs/%J.out -n {threads} -W {resources.runtime}
#   -R "span[hosts=1] rusage[mem={resources.mem_mb}MB]" -M {resources.mem_mb}MB
#   $([ {resources.gpu} = 0 ] || echo -gpu num={resources.gpu}) < "$0"
#   | sed -n "s/^Job <\([0-9]*\)>.*/\1/p"'
# cluster-generic-cancel-cmd: bkill
