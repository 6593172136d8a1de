// Front makes two API servers look like one. It sends CRDs and custom kinds to one, and the rest to
// the other. Bodies pass unchanged, compressed or not, and each piece is flushed at once.
package main

import (
	"crypto/tls"
	"crypto/x509"
	"flag"
	"log"
	"net/http"
	"net/http/httputil"
	"os"
	"path/filepath"
	"strings"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func isCustom(path string) bool {
	rest, found := strings.CutPrefix(path, "/apis/")
	group, _, _ := strings.Cut(rest, "/")
	builtIn := !strings.Contains(group, ".") || strings.HasSuffix(group, ".k8s.io")
	return found && (!builtIn || group == "apiextensions.k8s.io")
}

func main() {
	keys := flag.String("keys", "", "the control plane's directory")
	listen := flag.String("listen", "", "the address to serve")
	builtIn := flag.String("built-in", "", "the address of the server for built-in kinds")
	custom := flag.String("custom", "", "the address of the server for custom kinds")
	flag.Parse()
	file := func(name string) string { return filepath.Join(*keys, name) }
	authority := x509.NewCertPool()
	authority.AppendCertsFromPEM(must(os.ReadFile(file("ca.crt"))))
	frontProxy := must(tls.LoadX509KeyPair(file("proxy.crt"), file("proxy.key")))

	proxy := func(certificates ...tls.Certificate) http.Handler {
		return &httputil.ReverseProxy{
			Rewrite: func(request *httputil.ProxyRequest) {
				request.Out.URL.Scheme, request.Out.URL.Host = "https", *builtIn
				if isCustom(request.In.URL.Path) {
					request.Out.URL.Host = *custom
				}
			},
			Transport: &http.Transport{
				TLSClientConfig:     &tls.Config{RootCAs: authority, Certificates: certificates},
				DisableCompression:  true,
				MaxIdleConnsPerHost: 200,
			},
			FlushInterval: -1,
			// A server that is down breaks the connection, as it would without a front.
			ErrorHandler: func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) },
		}
	}
	plain, vouching := proxy(), proxy(frontProxy)

	handle := func(response http.ResponseWriter, request *http.Request) {
		if len(request.TLS.PeerCertificates) == 0 {
			plain.ServeHTTP(response, request)
			return
		}
		// The servers take the user from these headers when the front proxy's certificate comes too.
		peer, usage := request.TLS.PeerCertificates[0], []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}
		if _, err := peer.Verify(x509.VerifyOptions{Roots: authority, KeyUsages: usage}); err == nil {
			request.Header.Set("X-Remote-User", peer.Subject.CommonName)
			request.Header["X-Remote-Group"] = peer.Subject.Organization
		} else if !peer.Equal(frontProxy.Leaf) {
			http.Error(response, "Unauthorized", http.StatusUnauthorized)
			return
		}
		vouching.ServeHTTP(response, request)
	}
	server := http.Server{
		Addr:      *listen,
		Handler:   http.HandlerFunc(handle),
		TLSConfig: &tls.Config{ClientAuth: tls.RequestClientCert},
	}
	log.Fatal(server.ListenAndServeTLS(file("apiserver.crt"), file("apiserver.key")))
}
