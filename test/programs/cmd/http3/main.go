// Http3 fetches a URL over HTTP/3 again and again, and compares the body with a file.
package main

import (
	"flag"
	"io"
	"net/http"
	"os"

	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/http3"

	"github.com/duet/duet/test/programs/internal/load"
)

var (
	url  = flag.String("url", "", "what to fetch")
	file = flag.String("file", "", "the `file` that holds the right body")
)

func main() { load.Main(func() error { return load.Run(connect) }) }

type client struct {
	*http3.Transport
	wanted load.Payload
}

func connect() (load.Client, error) {
	wanted, err := os.ReadFile(*file)
	if err != nil {
		return nil, err
	}
	config, err := load.TLS()
	return client{&http3.Transport{TLSClientConfig: config, QUICConfig: &quic.Config{HandshakeIdleTimeout: load.Patience}}, wanted}, err
}

func (c client) Exchange() error {
	response, err := (&http.Client{Transport: c.Transport, Timeout: load.Patience}).Get(*url)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return err
	}
	return c.wanted.Check(body)
}
