//go:build linux

package main

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/bench/internal/timeline"
	"github.com/duet/duet/examples/hello/gnethello"
)

func TestWrongAnswersAndLostConnectionsFail(t *testing.T) {
	var served atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		switch served.Add(1) {
		case 1:
			_, _ = io.WriteString(w, "Goodbye")
		case 2:
			panic(http.ErrAbortHandler)
		default:
			_, _ = io.WriteString(w, gnethello.Body)
		}
	}))
	defer server.Close()
	c, err := connect(netip.MustParseAddrPort(server.Listener.Addr().String()))
	require.NoError(t, err)
	var out bytes.Buffer
	require.NoError(t, c.run(newOutcomeCounts(&out, time.Now(), 10*timeline.BucketWidth)))

	var got timeline.Timeline
	for decoder := json.NewDecoder(&out); decoder.More(); {
		var b timeline.Bucket
		require.NoError(t, decoder.Decode(&b))
		got.Buckets = append(got.Buckets, b)
	}
	assert.Len(t, got.Buckets, 10)
	assert.Equal(t, 2, got.Failures())
}
