def check_size(*a):
    pass
