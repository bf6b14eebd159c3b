//go:build linux

package main

import (
	"log"
	"net"
)

// startEcho stands for a program's other sockets, which only Go's netpoller wakes.
func startEcho(address string) error {
	ln, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	go func() {
		for {
			c, err := ln.Accept()
			if err != nil {
				log.Fatal("server: ", err)
			}
			go echo(c)
		}
	}()
	return nil
}

// echo reads and writes as a program would. io.Copy would splice.
func echo(c net.Conn) {
	defer c.Close()
	buffer := make([]byte, 4096)
	for {
		n, err := c.Read(buffer)
		if err != nil {
			return
		}
		if _, err := c.Write(buffer[:n]); err != nil {
			return
		}
	}
}
