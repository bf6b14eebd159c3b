package nvme_test

import (
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/duet/duet/nvme"
)

// newImage returns the URL of an empty disk of 1 MiB that opens on any machine.
func newImage() (url string, remove func()) {
	dir, err := os.MkdirTemp("", "nvme")
	if err != nil {
		log.Fatal(err)
	}
	path := filepath.Join(dir, "disk.img")
	if err := os.WriteFile(path, make([]byte, 1<<20), 0o600); err != nil {
		log.Fatal(err)
	}
	return "file:" + path + "?io=plain&direct=false", func() { _ = os.RemoveAll(dir) }
}

func ExampleOpen() {
	url, remove := newImage()
	defer remove()

	dev, err := nvme.Open(url)
	if err != nil {
		log.Fatal(err)
	}
	defer dev.Close()

	if _, err := dev.WriteAt([]byte("at any alignment"), 4090); err != nil {
		log.Fatal(err)
	}
	if err := dev.Sync(); err != nil {
		log.Fatal(err)
	}
	word := make([]byte, 9)
	if _, err := dev.ReadAt(word, 4097); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s of %d bytes\n", word, dev.Size())
	// Output: alignment of 1048576 bytes
}

func ExampleConfig_Open() {
	url, remove := newImage()
	defer remove()

	dev, err := nvme.Config{ReadOnly: true}.Open(url)
	if err != nil {
		log.Fatal(err)
	}
	defer dev.Close()

	_, err = dev.WriteAt([]byte("no"), 0)
	if status, ok := errors.AsType[nvme.Status](err); ok {
		fmt.Println(status)
	}
	// Output: namespace is write protected (NVMe status 0x020)
}

func ExampleQueue() {
	url, remove := newImage()
	defer remove()

	dev, err := nvme.Open(url)
	if err != nil {
		log.Fatal(err)
	}
	defer dev.Close()
	queue, err := dev.NewQueue()
	if err != nil {
		log.Fatal(err)
	}
	buffer, err := dev.Alloc(8192)
	if err != nil {
		log.Fatal(err)
	}
	copy(buffer, "first")
	copy(buffer[4096:], "second")

	open, err := queue.Submit([]nvme.Command{
		{Op: nvme.Write, Offset: 0, Data: buffer[:4096], Tag: 1},
		{Op: nvme.Write, Offset: 65536, Data: buffer[4096:], FUA: true, Tag: 2},
	})
	if err != nil {
		log.Fatal(err)
	}
	var done [16]nvme.Completion
	for open > 0 {
		n := queue.Poll(done[:])
		for _, c := range done[:n] {
			fmt.Println(c.Tag, c.Err)
		}
		open -= n
		if n == 0 && queue.Arm() {
			if err := queue.Wait(); err != nil {
				log.Fatal(err)
			}
		}
	}
	// Unordered output:
	// 1 <nil>
	// 2 <nil>
}
