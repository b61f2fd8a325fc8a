"""The ids of COCO's categories, for the files that `ground` writes."""

# COCO's ids count from 1 through this list, in which "-" stands for an unused one.
_IN_ORDER = """person bicycle car motorcycle airplane bus train truck boat traffic_light
fire_hydrant - stop_sign parking_meter bench bird cat dog horse sheep cow elephant bear zebra
giraffe - backpack umbrella - - handbag tie suitcase frisbee skis snowboard sports_ball kite
baseball_bat baseball_glove skateboard surfboard tennis_racket bottle - wine_glass cup fork knife
spoon bowl banana apple sandwich orange broccoli carrot hot_dog pizza donut cake chair couch
potted_plant bed - dining_table - - toilet - tv laptop mouse remote keyboard cell_phone microwave
oven toaster sink refrigerator - book clock vase scissors teddy_bear hair_drier toothbrush"""
COCO_IDS = {n.replace("_", " "): i for i, n in enumerate(_IN_ORDER.split(), 1) if n != "-"}
