package main

const sysRenameat2, sysCopyFileRange, sysStatx, sysSyncfs = 276, 285, 291, 267

func legacyCalls() {}
