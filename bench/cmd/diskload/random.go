//go:build linux

package main

import (
	"errors"
	"math/rand/v2"
	"time"

	"github.com/duet/duet/bench/internal/image"
	"github.com/duet/duet/bench/internal/measure"
	"github.com/duet/duet/nvme"
)

// A slot has one command open at a time, whose tag is the slot's index.
type slot struct {
	command nvme.Command
	started time.Duration
}

// A randomLoad keeps every slot busy with blocks at random places.
type randomLoad struct {
	queue    *nvme.Queue
	slots    []slot
	batch    []nvme.Command
	done     []nvme.Completion
	recorder *measure.Recorder
}

func randomJob(device *nvme.Device) (measure.Sample, error) {
	l, err := newRandomLoad(device)
	if err != nil {
		return measure.Sample{}, err
	}
	sample, err := measure.Timed(l.run)
	sample.Traffic = l.recorder.Traffic(sample.Traffic.Elapsed)
	sample.Traffic.Bytes = sample.Traffic.Requests * image.BlockSize
	if err = errors.Join(err, l.queue.Close()); err != nil || !*write {
		return sample, err
	}
	block := make([]byte, image.BlockSize)
	for _, s := range l.slots { // the last writes stand for all
		if err := readStamped(device, block, s.command.Offset); err != nil {
			return sample, err
		}
	}
	return sample, nil
}

func newRandomLoad(device *nvme.Device) (*randomLoad, error) {
	memory, err := device.Alloc(*depth * image.BlockSize)
	if err != nil {
		return nil, err
	}
	image.Noise(memory)
	op := nvme.Read
	if *write {
		op = nvme.Write
	}
	l := &randomLoad{done: make([]nvme.Completion, *depth), recorder: measure.NewRecorder()}
	for i := range *depth {
		l.slots = append(l.slots, slot{command: nvme.Command{Op: op, Data: memory[i*image.BlockSize:][:image.BlockSize], Tag: uint64(i)}})
	}
	l.queue, err = device.NewQueue()
	return l, err
}

func (l *randomLoad) run() error {
	start := time.Now()
	for i := range l.slots {
		l.aim(&l.slots[i], 0)
	}
	for open := len(l.slots); open > 0; {
		done, err := l.exchange()
		if err != nil {
			return err
		}
		now := time.Since(start)
		for _, completion := range done {
			s, err := &l.slots[completion.Tag], completion.Err
			if err == nil && !*write {
				err = image.CheckStamps(s.command.Data, s.command.Offset)
			}
			if err != nil {
				return err
			}
			if l.recorder.Answered(now - s.started); now < *duration {
				l.aim(s, now)
			} else {
				open--
			}
		}
	}
	return nil
}

// aim adds the slot's next command to the batch.
func (l *randomLoad) aim(s *slot, now time.Duration) {
	s.started, s.command.Offset = now, rand.Int64N(*size/image.BlockSize)*image.BlockSize
	if *write {
		image.Stamp(s.command.Data, s.command.Offset)
	}
	l.batch = append(l.batch, s.command)
}

// exchange submits the batch, and returns once a command has ended.
func (l *randomLoad) exchange() ([]nvme.Completion, error) {
	if _, err := l.queue.Submit(l.batch); err != nil {
		return nil, err
	}
	l.batch = l.batch[:0]
	for {
		if n := l.queue.Poll(l.done); n > 0 {
			return l.done[:n], nil
		}
		if *wait && l.queue.Arm() {
			if err := l.queue.Wait(); err != nil {
				return nil, err
			}
		}
	}
}
