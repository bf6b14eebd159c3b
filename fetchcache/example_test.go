//go:build !nofetchcache

package fetchcache_test

import (
	"fmt"
	"log"
	"path/filepath"

	"github.com/duet/duet/fetchcache"
)

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// The header that was checked is the header that is used.
func Example() {
	shared := []byte("from:alice hello")
	c, m := fetchcache.New(fetchcache.Options{}), fetchcache.Wrap(shared)

	var header [10]byte
	must(c.Fetch(header[:], m, 0))
	fmt.Printf("checked %s\n", header)

	copy(shared, "from:admin HELLO") // the other side, at the worst moment

	message := make([]byte, m.Len())
	must(c.FetchZeroCopy(message, m, 0))
	c.End()
	fmt.Printf("sent    %s\n", message)
	// Output:
	// checked from:alice
	// sent    from:alice HELLO
}

// A ring buffer that wraps takes two fetches, and is itself the cache.
func ExampleCache_FetchZeroCopy() {
	c, ring := fetchcache.New(fetchcache.Options{}), []byte("........")
	m := fetchcache.Wrap([]byte("hello"))
	must(c.FetchZeroCopy(ring[5:], m, 0))
	must(c.FetchZeroCopy(ring[:2], m, 3))
	c.End()
	fmt.Printf("%s\n", ring)
	// Output: lo...hel
}

func ExampleCache_Element() {
	buffers := [][]byte{[]byte("short")}
	c, v := fetchcache.New(fetchcache.Options{}), fetchcache.WrapVector(buffers)
	defer c.End()
	for range 2 {
		m, err := c.Element(v, 0)
		must(err)
		fmt.Println(m)
		buffers[0] = make([]byte, 1000)
	}
	// Output:
	// untrusted memory of 5 bytes
	// untrusted memory of 5 bytes
}

// A producer writes and then stores; a consumer loads and then fetches.
func ExampleCache_LoadUint32() {
	m := fetchcache.Wrap(make([]byte, 64))

	producer := fetchcache.New(fetchcache.Options{})
	must(producer.Write(m, 4, []byte("ping")))
	must(producer.StoreUint32(m, 0, 4))
	producer.End()

	consumer := fetchcache.New(fetchcache.Options{})
	defer consumer.End()
	length, err := consumer.LoadUint32(m, 0)
	must(err)
	body, err := m.Slice(4, int(length))
	must(err)
	message := make([]byte, body.Len())
	must(consumer.Fetch(message, body, 0))
	fmt.Printf("%s\n", message)
	// Output: ping
}

func ExampleMemory_Slice() {
	_, err := fetchcache.Wrap(make([]byte, 64)).Slice(60, 1<<30)
	fmt.Println(err)
	// Output: fetchcache: offset or length out of range
}

func ExampleCache_Profile() {
	c := fetchcache.New(fetchcache.Options{OnChange: func(change fetchcache.Change) {
		fmt.Println(filepath.Base(change.Site.File), "saw a change at offset", change.Offset)
	}})
	shared, dst := []byte("abcd"), make([]byte, 4)
	must(c.Fetch(dst, fetchcache.Wrap(shared), 0))
	shared[2] = '!'
	must(c.Fetch(dst, fetchcache.Wrap(shared), 0))
	c.End()

	p := c.Profile()
	fmt.Println(p.Calls, "call,", p.Fetches, "fetches,", p.DoubleFetches, "double")
	// Output:
	// example_test.go saw a change at offset 2
	// 1 call, 2 fetches, 1 double
}
