//go:build linux

package main

import (
	"encoding/json"
	"flag"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"

	"github.com/duet/duet/libos"
)

var (
	certificate = flag.String("certificate", "", "a `file` that makes the json server speak TLS")
	key         = flag.String("key", "", "the `file` with that certificate's key")
	upstream    = flag.String("upstream", "", "the `address` to which the proxy passes requests")
)

func serveJSON(ln net.Listener) error {
	handler := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(struct { // the client reports a missing answer
			Message string `json:"message"`
		}{"Hello, World!"})
	})
	if *certificate != "" {
		return http.ServeTLS(ln, handler, *certificate, *key)
	}
	return http.Serve(ln, handler)
}

func serveProxy(ln net.Listener, stack *libos.Stack) error {
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: *upstream})
	proxy.Transport = &http.Transport{DialContext: stack.DialContext, MaxIdleConnsPerHost: 256}
	return http.Serve(ln, proxy)
}
