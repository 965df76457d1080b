# The paper's Alibaba data, as published with DualHGCN (Xue et al., WWW 2021; MIT licence).
defaults:
  - default

input: Alibaba_s/alibaba_s.txt
columns: {user: 0, item: 1, behavior: 2}  # the fourth column is the item's class
download:
  source: https://raw.githubusercontent.com/xuehansheng/DualHGCN/7d4500f81fea76291fb5a2c3088b62f793a894c4/data
  files:
    Alibaba_s/alibaba_s.txt: 8635646a4e68d4e328472ce28b663765b94ce83fb9f5a830e18e32012c9a0caf
