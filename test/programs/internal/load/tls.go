package load

import (
	"crypto/tls"
	"crypto/x509"
	"flag"
)

var (
	certificate = flag.String("certificate", "site.pem", "the `file` with the server's self-signed certificate, for site.test")
	key         = flag.String("key", "site.key", "the `file` with that certificate's key")
)

// TLS returns a configuration for either end. A client trusts only the server's certificate.
func TLS(protocols ...string) (*tls.Config, error) {
	pair, err := tls.LoadX509KeyPair(*certificate, *key)
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	roots.AddCert(pair.Leaf)
	return &tls.Config{Certificates: []tls.Certificate{pair}, RootCAs: roots, ServerName: "site.test", NextProtos: protocols}, nil
}
