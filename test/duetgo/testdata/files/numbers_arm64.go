package main

const sysRenameat2, sysCopyFileRange, sysStatx, sysSyncfs, sysPreadv2, sysPwritev2 = 276, 285, 291, 267, 286, 287

func legacyCalls() {}
