// Package partition reads a disk's GPT or MBR partition table, with the help of
// go-diskfs, and numbers the partitions as Linux does. It never writes.
//
// The main function is Read. Any goroutine may call it.
package partition
