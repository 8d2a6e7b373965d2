"""Names of cards as people, shops and drivers write them, for the command's tests and the page's."""

CASUAL_NAMES = {
    "GTX 1650 SUPER": ["1650s"],
    "RTX 2070 SUPER": ["2070s", "rtx2070S"],
    "RTX 4070 SUPER": ["4070s", "RTX 4070 S", "2x 4070s", "MSI RTX 4070S Ventus 2X"],
    "RTX 4070 Ti SUPER": [
        "4070tis",
        "ASUS TUF Gaming GeForce RTX™ 4070 Ti SUPER OC Edition (PCIe 4.0, 16GB GDDR6X, DLSS 3, HDMI 2.1a)",
    ],
    "L40S": ["l40s", "4xL40S"],
    "V100S": ["v100s"],
    "RX 7600S": ["7600s"],
    "GTX 970M": ["970m"],
    "RTX 3090": ["2x3090", "3090x2", "dual 3090", "2 \N{MULTIPLICATION SIGN} RTX 3090", "3090 FE", "3090 2x"],
    "H100": ["8xH100", "8x H100 80GB SXM5", "NVIDIA H100 Tensor Core GPU"],
    "T4": ["T4 x2", "GPU T4 x2", "Dell NVIDIA Tesla T4 16GB GDDR6 low profile"],
    "A100": ["NVIDIA A100-SXM4-40GB", "4x A100 80GB"],
    "RTX 3060": [
        "3060m",
        "RTX 3060 12GB",
        "MSI Gaming GeForce RTX 3060 12GB 15 Gbps GDRR6 192-Bit HDMI/DP PCIe 4 Torx Twin Fan Ampere OC",
    ],
    "RTX 4060": ["RTX 4060 Notebook", "Legion 5, AMD Ryzen 7 7735HS, RTX 4060, 16GB RAM, 1TB M.2 SSD"],
    "RTX 4090": ["ASUS TUF 4090 OC", "GIGABYTE GV-N4090GAMING OC-24GD GeForce RTX 4090 Graphics Card"],
    "RTX PRO 6000 Blackwell": ["RTX 6000 Pro", "RTX PRO 6000 WS", "6000pro"],
    "RTX 6000 Ada": ["A6000 Ada", "RTX A6000 Ada", "PNY RTX 6000 48GB Ada Generation workstation card"],
    "RTX A6000": ["a6000", "2x A6000"],
    "RX 7900 XTX": [
        "2x7900xtx",
        "Sapphire 11322-01-40G Nitro+ AMD Radeon RX 7900 XTX Vapor-X Gaming Graphics Card with 24GB GDDR6",
        "XFX Speedster MERC310 AMD Radeon RX 7900XTX Black",
    ],
    "MI300X": ["8x MI300X", "MI300X x8"],
    "Radeon 890M": ["AMD Ryzen AI 9 HX 370 w/ Radeon 890M", "Ryzen AI 9 HX PRO 375"],
    "Arc B580": ["ASRock Intel Arc B580 Steel Legend 12GB OC"],
    "Apple M2": ["Apple MacBook Air M2 13-inch"],
    "Apple M3 Max": ["MacBook Pro M3 Max 64GB"],
    "sm_89": ["8.9", "compute_89", "8.9+PTX"],
    "sm_90": ["sm_90a", "9.0a"],
    "sm_120": ["12.0"],
    "gfx90a": ["gfx90a:sramecc+:xnack-"],
}
"""The ways in which people write a card, by its name in the matrix."""

RARE_NAMES = {
    arch: names.split(", ")
    for arch, names in {
        "sm_61": "P104-101, P106-090",
        "sm_70": "Tesla PG500-216, Tesla PG503-216, CMP 100-210",
        "sm_75": "Matrox D-Series D2450, Matrox D-Series D2480, NVIDIA DGX Display, Tesla T40",
        "sm_80": "NVIDIA A100-PG509-200, NVIDIA PG509-210, PG506-232, GRID A100DX-80C, GRID A100D-40C",
        "sm_87": "Orin (nvgpu), Orin",
        "sm_89": "L30, L40 CNX",
        "sm_90": "H100 CNX, H100L, H20B",
        "sm_100": "NVIDIA DRIVE P2021",
        "gfx803": "RX 550, Radeon RX 550 / 550 Series, RX 560X, RX 590 GME, Radeon Pro 580X",
        "gfx900": "Radeon RX Vega, Pro V320, V340, Pro V340L MxGPU, Pro SSG, Instinct MI25x2",
        "gfx902": "AMD Radeon Vega 3 Graphics, AMD Radeon(TM) RX Vega 11 Graphics",
        "gfx906": "Instinct MI60 / MI50",
        "gfx90a": "Instinct MI250X / MI250",
        "gfx950": "MI350P",
        "gfx1010": "RX 5700 XT 50th Anniversary, RX 5700XTB, RX 5700B, RX 5600M",
        "gfx1011": "Radeon Pro 5600M, Pro V540",
        "gfx1012": "RX 5500XTB, Pro W5500M",
        "gfx1033": "AMD Custom GPU 0932, Steam Deck",
        "gfx1034": "Pro W6300M, Pro W6500M, Radeon 6550S",
        "gfx1035": "Radeon 660M",
        "gfx1102": "Steam Machine, RX 7500",
        "gfx1103": "Ryzen 7 PRO 250",
        "gfx1150": "Strix Point, Ryzen AI 9 365, Ryzen AI 9 465, HX 370, Ryzen AI 9 HX 475",
        "gfx1151": "Radeon 8040S, 8065S, Ryzen AI Max 385, Max+ 392, Ryzen AI Max+ PRO 395, Max+ PRO 495",
        "gfx1152": "Ryzen AI 5 340, Ryzen AI 7 345, Ryzen AI 7 350, Ryzen AI 7 450",
        "gfx1153": "Ryzen AI 5 430, Ryzen AI 5 435, Ryzen AI 7 445",
        "gfx1201": "AI PRO R9700S",
    }.items()
}
"""Names from NVIDIA's, AMD's and libdrm's lists and from pci.ids, by architecture."""
