package wal

import (
	"io"
	"io/fs"
)

// A Folder is where a Log keeps its files.
type Folder interface {
	// Open opens a file for reading and writing, with more of os.OpenFile's flags.
	Open(name string, flag int) (File, error)
	List() ([]fs.DirEntry, error)
	Rename(from, to string) error
	Remove(name string) error
	// Free returns the bytes that files can still take.
	Free() int64
	// Sync makes the names durable.
	Sync() error
}

// A File is the part of *os.File that a Log uses.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Stat() (fs.FileInfo, error)
	Truncate(size int64) error
	Sync() error
}
