// Webload is a client of the program web, with net/http.
package main

import (
	"flag"
	"io"
	"net/http"

	"github.com/duet/duet/test/programs/internal/load"
)

var server = flag.String("server", "", "the `address` of the server")

func main() {
	load.Main(func() error {
		return load.Run(func() (load.Client, error) { return client{&http.Client{Transport: new(http.Transport)}}, nil })
	})
}

type client struct{ *http.Client }

func (c client) Exchange() error {
	response, err := c.Get("http://" + *server + "/")
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return err
	}
	return load.Payload("Hello, world\n").Check(body)
}

func (c client) Close() error {
	c.CloseIdleConnections()
	return nil
}
