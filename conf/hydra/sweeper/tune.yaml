# What --multirun does: the points share their work, and Ray Tune spreads it over the devices.
_target_: hydra_plugins.steerexp_sweeper.TuneSweeper
params: {}  # key: values, in the syntax of the command line
max_points: 2000
skip_undefined: false  # true: leave out a method that is not defined for the input, as vcd on audio

ray: true  # false: the same sweep in this process
address: null  # HOST:PORT of a Ray cluster to join; null starts one on this machine
nodes: 1  # how many of that cluster's nodes to wait for

# The size of a cluster that the sweep starts: a SLURM job's share, or else the whole machine.
cpus: ${oc.decode:${oc.env:SLURM_CPUS_ON_NODE,null}}
gpus: ${oc.decode:${oc.env:SLURM_GPUS_ON_NODE,null}}  # at most those in CUDA_VISIBLE_DEVICES

gpus_per_trial: null  # 1 where there are GPUs; more for a model split across cards
cpus_per_trial: null  # an equal share of the node
shards: null  # trials for each model; by default 1 to 4 for each worker
retries: 2  # of a trial whose worker crashed
