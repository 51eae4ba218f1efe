# A plain folder of images or clips, without labels. The page shows each change side by side.
_target_: steerexp.benchmarks.folder.Folder
name: folder
root: null
prompt: Please describe the {modality} in detail.
media: null  # image or audio, for a folder that holds both
limit: null  # a seeded draw of this many
max_new_tokens: 256
cut_long_audio: false
cache_dir: ${cache_dir}
