// Web answers every request with net/http, as the benchmarks' server does through the libos API.
package main

import (
	"flag"
	"io"
	"net/http"

	"github.com/duet/duet/test/programs/internal/load"
)

var listen = flag.String("listen", ":80", "the `address` to serve on")

func main() {
	load.Main(func() error {
		return http.ListenAndServe(*listen, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "text/plain; charset=utf-8")
			_, _ = io.WriteString(w, "Hello, world\n")
		}))
	})
}
