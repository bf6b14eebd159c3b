//go:build linux

package main

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/duet/duet/bench/internal/image"
	"github.com/duet/duet/bench/internal/measure"
)

const randomSize, sequentialSize = 4 << 10, 32 << 10

// A request reads one of a job's items, and checks it.
type request func(item int) error

// A job is a kind of request, and the items that it can be made for.
type job struct {
	data         dataSet
	items, bytes int
	// inOrder says that each worker goes through the items in order, from a start of its own.
	inOrder bool
	// newWorker gets the file that the workers share, if there is only one. What it opens stays open.
	newWorker func(s store, shared file) (request, error)
}

func jobs() map[string]job {
	small, large := smallFiles(), largeFile()
	return map[string]job{
		"stat":       {small, *files, 0, false, small.stat},
		"readfile":   {small, *files, smallSize, false, small.readFile},
		"random":     {large, int(*size / randomSize), randomSize, false, readAt},
		"sequential": {large, int(*size / sequentialSize), sequentialSize, true, large.read},
	}
}

func (d dataSet) stat(s store, _ file) (request, error) {
	return func(item int) error {
		info, err := s.Stat(d.names[item])
		if err == nil && info.Size() != d.size {
			err = fmt.Errorf("%s has %d bytes", d.names[item], info.Size())
		}
		return err
	}, nil
}

func (d dataSet) readFile(s store, _ file) (request, error) {
	return func(item int) error {
		data, err := s.ReadFile(d.names[item])
		switch {
		case err != nil:
			return err
		case int64(len(data)) != d.size:
			return fmt.Errorf("%s gave %d bytes", d.names[item], len(data))
		}
		return image.CheckStamps(data, int64(item))
	}, nil
}

func readAt(_ store, shared file) (request, error) {
	buffer := make([]byte, randomSize)
	return func(item int) error {
		offset := int64(item) * randomSize
		if _, err := shared.ReadAt(buffer, offset); err != nil {
			return err
		}
		return image.CheckStamps(buffer, offset)
	}, nil
}

func (d dataSet) read(s store, _ file) (request, error) {
	own, err := s.open(d.names[0], os.O_RDONLY)
	buffer, next := make([]byte, sequentialSize), 0
	return func(item int) error {
		offset := int64(item) * sequentialSize
		if item != next {
			if _, err := own.Seek(offset, io.SeekStart); err != nil {
				return err
			}
		}
		next = item + 1
		if _, err := io.ReadFull(own, buffer); err != nil {
			return err
		}
		return image.CheckStamps(buffer, offset)
	}, err
}

func (j job) run(s store) (sample measure.Sample, err error) {
	shared, err := s.open(j.data.names[0], os.O_RDONLY)
	if err != nil {
		return sample, err
	}
	requests := make([]request, *workers)
	for i := range requests {
		requests[i], err = j.newWorker(s, shared)
		if err != nil {
			return sample, err
		}
	}
	order := make([]int32, j.items)
	for i := range order {
		order[i] = int32(i)
	}
	var stop atomic.Bool
	goOn := func(done int) bool { return done < (j.items+*workers-1) / *workers }
	if *cold {
		for _, name := range j.data.names {
			err = errors.Join(err, s.evict(name))
		}
	} else {
		_, err = runWorkers(requests, order, goOn)
		goOn = func(int) bool { return !stop.Load() }
		time.AfterFunc(*duration, func() { stop.Store(true) })
	}
	if err != nil {
		return sample, err
	}
	if !j.inOrder {
		rand.Shuffle(len(order), func(a, b int) { order[a], order[b] = order[b], order[a] })
	}
	var count int64
	sample, err = measure.Timed(func() (err error) {
		count, err = runWorkers(requests, order, goOn)
		return err
	})
	sample.Traffic.Requests, sample.Traffic.Bytes = count, count*int64(j.bytes)
	return sample, err
}

// runWorkers starts each at its own place in the order, and counts their requests.
func runWorkers(requests []request, order []int32, goOn func(done int) bool) (int64, error) {
	var count atomic.Int64
	var running sync.WaitGroup
	failures := make([]error, len(requests))
	for i, do := range requests {
		running.Go(func() {
			start, done := i*len(order)/len(requests), 0
			var err error
			for ; err == nil && goOn(done); done++ {
				err = do(int(order[(start+done)%len(order)]))
			}
			failures[i] = err
			count.Add(int64(done))
		})
	}
	running.Wait()
	return count.Load(), errors.Join(failures...)
}
