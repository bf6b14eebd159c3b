package keyvalue

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"strconv"
)

const (
	// batch is how many commands are sent at once. The replies to that many SETs fit a socket's buffer.
	batch = 4000
	// sampled is about how many of the workload's keys a check reads. The GETs for them fit too.
	sampled = 200
	// witnesses are keys after the workload's, which no generator overwrites.
	witnesses = 50
)

// Fill stores every key, so that each GET hits.
func (w Workload) Fill(server io.ReadWriter) error {
	all := make([]int, w.Keys+witnesses)
	for i := range all {
		all[i] = i
	}
	return exchange(server, all, w.Protocol.set)
}

// Check compares the values of keys from all over a filled server.
func (w Workload) Check(server io.ReadWriter) error {
	var sample []int
	for i := 0; i < w.Keys; i += max(w.Keys/sampled, 1) {
		sample = append(sample, i)
	}
	if w.Sets > 0 { // the generator has left values of its own
		if err := exchange(server, sample, w.Protocol.set); err != nil {
			return err
		}
	}
	for i := range witnesses {
		sample = append(sample, w.Keys+i)
	}
	return exchange(server, sample, w.Protocol.get)
}

// exchange needs no parser, as each command has one right reply.
func exchange(server io.ReadWriter, keys []int, command func(int) (request, reply string)) error {
	for some := range slices.Chunk(keys, batch) {
		var requests, want []byte
		for _, i := range some {
			request, reply := command(i)
			requests, want = append(requests, request...), append(want, reply...)
		}
		if _, err := server.Write(requests); err != nil {
			return err
		}
		for got := make([]byte, len(want)); len(want) > 0; {
			n, err := server.Read(got[:len(want)])
			if !bytes.HasPrefix(want, got[:n]) {
				at := 0
				for got[at] == want[at] {
					at++
				}
				return fmt.Errorf("wrong reply: %.40q in place of %.40q", got[at:n], want[at:])
			}
			if want = want[n:]; err != nil && len(want) > 0 {
				return fmt.Errorf("a reply is missing: %w", err)
			}
		}
	}
	return nil
}

// set and get use memcached's text protocol, as binary replies hold a CAS number that only the server knows.
func (p Protocol) set(i int) (request, reply string) {
	k := key(i)
	if p == Memcache {
		return fmt.Sprintf("set %s 0 0 %d\r\n%s\r\n", k, ValueSize, value(i)), "STORED\r\n"
	}
	return "*3\r\n$3\r\nSET\r\n" + bulk(k) + bulk(value(i)), "+OK\r\n"
}

func (p Protocol) get(i int) (request, reply string) {
	k := key(i)
	if p == Memcache {
		return "get " + k + "\r\n", fmt.Sprintf("VALUE %s 0 %d\r\n%s\r\nEND\r\n", k, ValueSize, value(i))
	}
	return "*2\r\n$3\r\nGET\r\n" + bulk(k), bulk(value(i))
}

func bulk(s string) string { return "$" + strconv.Itoa(len(s)) + "\r\n" + s + "\r\n" }
