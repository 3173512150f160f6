from ....pairing.pairing import Named as Named
