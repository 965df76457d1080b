# The paper's Amazon data, as published with DualHGCN (Xue et al., WWW 2021; MIT licence).
defaults:
  - default

input: Amazon/amazon_edges.txt
columns: {user: 0, item: 1, behavior: 2}
user_attributes: {input: Amazon/amazon_featu.txt, first_id: 0}
item_attributes: {input: Amazon/amazon_featv.txt, first_id: 3781}
download:
  source: https://raw.githubusercontent.com/xuehansheng/DualHGCN/7d4500f81fea76291fb5a2c3088b62f793a894c4/data
  files:
    Amazon/amazon_edges.txt: 538e8f0ad735785573d093ce034259dc482148aa9d3385129919033047a457db
    Amazon/amazon_featu.txt: d2c4c677c4d582b2419ebba80deff05dc629268debf00b36e681a2f84827feb6
    Amazon/amazon_featv.txt: fe0518f88a318cccb20f22ca4e8c54d5119590d5f869795ef56390c1f2665854
