# @package _global_
# Every method on one model and one benchmark, with shared work and one table.
fit:
  prefer_shipped: true

hydra:
  mode: MULTIRUN
  sweeper:
    skip_undefined: true
    params:
      method: vs,avs,steer,asd,vcd,vdd,aad,m3id,dola,deco,pai,vista,vti,nullu,fitted
