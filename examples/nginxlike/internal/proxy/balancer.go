package proxy

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/duet/duet/examples/nginxlike/internal/config"
)

// downTime is how long an upstream that could not be reached is tried only as a last resort.
const downTime = 5 * time.Second

// A balancer sends each request to the next upstream that can be reached.
type balancer struct {
	pool *Pool

	mu        sync.Mutex
	upstreams []upstream
	next      int
}

type upstream struct {
	*url.URL
	transport *http.Transport
	downUntil time.Time
}

func newBalancer(pool *Pool, urls []*url.URL) *balancer {
	b := &balancer{pool: pool}
	for _, u := range urls {
		b.upstreams = append(b.upstreams, upstream{URL: u, transport: pool.transportFor(u)})
	}
	return b
}

// pick returns the index of the next upstream that has not been tried. There must be one.
func (b *balancer) pick(tried []int) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	now, picked := time.Now(), -1
	for step := range b.upstreams {
		i := (b.next + step) % len(b.upstreams)
		if slices.Contains(tried, i) {
			continue
		}
		if now.After(b.upstreams[i].downUntil) {
			picked = i
			break
		}
		if picked < 0 {
			picked = i
		}
	}
	b.next = picked + 1
	return picked
}

func (b *balancer) markDown(i int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.upstreams[i].downUntil = time.Now().Add(downTime)
}

// RoundTrip moves on only from an upstream that it could not connect to.
func (b *balancer) RoundTrip(r *http.Request) (_ *http.Response, err error) {
	if r.ContentLength < 0 && b.upstreams[0].Scheme != config.H2C {
		if r, err = b.pool.withLength(r); err != nil {
			return nil, err
		}
	}
	for tried := []int(nil); ; {
		i, body := b.pick(tried), &requestBody{source: r.Body}
		target := b.upstreams[i].URL
		response, err := b.upstreams[i].transport.RoundTrip(addressedTo(r, target, body))
		if err == nil {
			return b.pool.watch(response, target)
		}
		if fault := body.fault.Load(); fault != nil {
			return nil, fault
		}
		err = fmt.Errorf("%s: %w", nameOf(target), err)
		if _, unreached := errors.AsType[*dialError](err); !unreached || !body.withdraw() || r.Context().Err() != nil {
			return nil, err
		}
		b.markDown(i)
		if tried = append(tried, i); len(tried) == len(b.upstreams) {
			return nil, err
		}
		slog.Warn("trying the next upstream", "error", err)
	}
}

// nameOf is how the log names an upstream.
func nameOf(upstream *url.URL) string { return cmp.Or(upstream.Host, upstream.Path) }

func addressedTo(r *http.Request, target *url.URL, body *requestBody) *http.Request {
	out, u := *r, *r.URL
	u.Scheme, u.Host = "http", cmp.Or(target.Host, "localhost")
	if target.Scheme == "https" {
		u.Scheme = target.Scheme
	}
	out.URL = &u
	if r.Body != nil {
		out.Body = body
	}
	return &out
}
