// Fileio writes a message to a file or a pipe and reads it back, again and
// again. It does little besides system calls, so it shows what a hook adds to them.
package main

import (
	"errors"
	"flag"
	"os"

	"github.com/duet/duet/test/programs/internal/load"
)

var usePipe = flag.Bool("pipe", false, "use a pipe, not a temporary file; the message must fit in it")

func main() { load.Main(func() error { return load.Run(open) }) }

func open() (load.Client, error) {
	payload := load.NewPayload()
	answer := make([]byte, len(payload))
	if *usePipe {
		r, w, err := os.Pipe()
		return &pipeClient{r, w, payload, answer}, err
	}
	file, err := os.CreateTemp("", "fileio-")
	if err != nil {
		return nil, err
	}
	return &fileClient{file, payload, answer}, os.Remove(file.Name())
}

// repeats keeps the cost of timing an exchange small beside that of its calls.
const repeats = 32

type fileClient struct {
	*os.File
	payload load.Payload
	answer  []byte
}

func (c *fileClient) Exchange() error {
	for range repeats {
		if _, err := c.WriteAt(c.payload, 0); err != nil {
			return err
		}
		if _, err := c.ReadAt(c.answer, 0); err != nil {
			return err
		}
	}
	return c.payload.Check(c.answer)
}

type pipeClient struct {
	r, w    *os.File
	payload load.Payload
	answer  []byte
}

func (c *pipeClient) Exchange() error {
	for range repeats {
		if _, err := c.w.Write(c.payload); err != nil {
			return err
		}
		if _, err := c.r.Read(c.answer); err != nil {
			return err
		}
	}
	return c.payload.Check(c.answer)
}

func (c *pipeClient) Close() error { return errors.Join(c.r.Close(), c.w.Close()) }
