package clientconfig

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/pavlo-v-chernykh/keystore-go/v4"
	"github.com/youmark/pkcs8"
	"software.sslmate.com/src/go-pkcs12"

	"github.com/oncelog/oncelog/internal/testkit/certstest"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func file[T string | []byte](t *testing.T, content T) string {
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return filepath.ToSlash(path)
}

// load goes the whole way: what the command line reads is what the server gets.
func load(t *testing.T, text string) (*Config, map[string]string, error) {
	_, kept, err := Load(file(t, text))
	if err != nil {
		return nil, nil, err
	}
	c, err := New(kept)
	return c, kept, err
}

const (
	plainLogin = "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\n"
	oauthLogin = "security.protocol=SASL_SSL\nsasl.mechanism=OAUTHBEARER\n"
	jaasStart  = "sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required "
	wrapped    = plainLogin + jaasStart + "\\\n    username=\"ann\" \\\n    password=\"hunter2\";\n"
)

func TestLogins(t *testing.T) {
	ann := Login{Mechanism: Plain, User: "ann", Password: "hunter2"}
	with := func(password string) Login { return Login{Mechanism: Plain, User: "ann", Password: password} }
	app := Login{Mechanism: OAuthBearer, User: "app", Password: "hunter2", TokenURL: "https://issuer.test/t", Scope: "kafka", Extensions: map[string]string{"pool": "p1"}}
	for text, want := range map[string]Login{
		wrapped: ann,
		"\uFEFF" + strings.ReplaceAll(wrapped, "\n", "\r\n"):                                                    ann,
		"\xff\xfe" + strings.Join(strings.Split(wrapped, ""), "\x00") + "\x00":                                  ann,
		plainLogin + jaasStart + "username='ann' password=hunter2 serviceName=\"kafka\";  ":                     ann,
		"security.protocol = sasl_plaintext \nsasl.mechanisms: plain\nsasl.username=ann\nsasl.password=hunter2": ann,
		plainLogin + jaasStart + `username="ann" password="a\\"b; c=${d} #é";`:                                  with(`a"b; c=${d} #é`),
		plainLogin + "sasl.username=ann\nsasl.password=a\\tb\\\nacks=all":                                       with(`a\tb\`),
		"security.protocol=SASL_SSL\nsasl.mechanism=SCRAM-SHA-512\n" + jaasStart + `username="id" password="mac" tokenauth="true";`: {
			Mechanism: Scram512, User: "id", Password: "mac", Delegated: true},
		oauthLogin + "sasl.oauthbearer.token.endpoint.url=https://issuer.test/t\n" + jaasStart + `clientId="app" clientSecret="hunter2" scope="kafka" extension_pool="p1";` +
			"\nsasl.login.callback.handler.class=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginCallbackHandler": app,
		oauthLogin + "sasl.oauthbearer.method=OIDC\nsasl.oauthbearer.token.endpoint.url=https://issuer.test/t\nsasl.oauthbearer.client.id=app\n" +
			"sasl.oauthbearer.client.secret=hunter2\nsasl.oauthbearer.scope=kafka\nsasl.oauthbearer.extensions=pool=p1": app,
	} {
		if want.Extensions == nil {
			want.Extensions = map[string]string{}
		}
		if c, _, err := load(t, text); err != nil || !reflect.DeepEqual(*c.Login, want) {
			t.Errorf("%q: got %v, %v", text, c, err)
		}
	}
}

func TestOnlyWhatIsUsedIsSent(t *testing.T) {
	brokers, kept, err := Load(file(t, "bootstrap.servers=a:1, b:2\nclient.id=mover\nacks=all\nbasic.auth.user.info=registry:hunter2\n"))
	if want := map[string]string{"client.id": "mover"}; err != nil || fmt.Sprint(brokers) != "[a:1 b:2]" || !maps.Equal(kept, want) {
		t.Errorf("got %v, %v, %v", brokers, kept, err)
	}
}

func TestRefusalsNameTheCauseAndNoSecret(t *testing.T) {
	for text, want := range map[string]string{
		"":                                  "not a Kafka client's",
		"sasl.password=hunter2":             "security.protocol is not",
		"security.protocol=\"SSL\" hunter2": "no quotes",
		"source.security.protocol=SSL":      "no prefix",
		"SECURITY_PROTOCOL=SSL":             "lower case",
		"a=1\n=hunter2":                     "line 2",
		"a=hunter2\xe9":                     "UTF-8",
		"security.protocol=SASL_SSL":        "Kerberos",
		"security.protocol=SASL_SSL\nsasl.mechanism=AWS_MSK_IAM":                                                                  "sasl.mechanism is not supported",
		"security.protocol=SSL\nssl.cipher.suites=hunter2":                                                                        "ssl.cipher.suites is not supported",
		"security.protocol=SSL\nssl.keystore.type=PKCS11":                                                                         "JKS, PKCS12 or PEM",
		"security.protocol=SSL\nssl.enabled.protocols=TLSv1.1":                                                                    "TLSv1.2",
		"security.protocol=SSL\nenable.ssl.certificate.verification=false":                                                        "ssl.ca.location",
		"security.protocol=SSL\nssl.truststore.location=missing.jks":                                                              "missing.jks",
		"security.protocol=SSL\nssl.keystore.key=hunter2":                                                                         "no PEM private key",
		plainLogin + "sasl.mechanisms=SCRAM-SHA-256":                                                                              "two names",
		plainLogin + "sasl.username=hunter2":                                                                                      "needs a user and a password",
		plainLogin + jaasStart + "username=“ann” password=“hunter2 b”;":                                                           "straight quotes",
		plainLogin + jaasStart + "\n username=\"ann\"\n password=\"hunter2\";":                                                    "needs a user and a password",
		plainLogin + "config.providers=file\nsasl.password=${file:/hunter2:p}":                                                    "config.providers",
		oauthLogin + "sasl.login.callback.handler.class=com.example.Handler":                                                      "client credentials",
		oauthLogin + jaasStart + `clientId="a" clientSecret="hunter2" ssl.protocol=x;`:                                            "option ssl.protocol",
		oauthLogin + "sasl.oauthbearer.token.endpoint.url=file:///hunter2\n" + jaasStart + `clientId="a" clientSecret="hunter2";`: "https://",
	} {
		if _, _, err := load(t, text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestTheServerOpensNoFile(t *testing.T) {
	for _, name := range []string{trustLocation, keyLocation, "ssl.ca.location", "ssl.key.location", "ssl.certificate.location"} {
		_, err := New(map[string]string{protocol: "SSL", name: certstest.NewAuthority(t).File})
		if err == nil || !strings.Contains(err.Error(), "the server opens none") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

// handshake connects to a server that has a certificate from one authority, and wants one from another.
func handshake(t *testing.T, c *tls.Config, host string, issuer, trusted *certstest.Authority) error {
	files := issuer.Issue(t.TempDir(), "source")
	server := &tls.Config{Certificates: []tls.Certificate{must(tls.LoadX509KeyPair(files.Cert, files.Key))}}
	if trusted != nil {
		server.ClientAuth, server.ClientCAs = tls.RequireAndVerifyClientCert, trusted.Client().RootCAs
	}
	l := must(tls.Listen("tcp", "127.0.0.1:0", server))
	defer l.Close()
	go func() {
		if conn, err := l.Accept(); err == nil {
			defer conn.Close()
			_, _ = conn.Write([]byte{1}) // The client reports a failure.
		}
	}()
	c = c.Clone()
	c.ServerName = host
	conn := tls.Client(must(net.Dial("tcp", l.Addr().String())), c)
	defer conn.Close()
	_, err := conn.Read(make([]byte, 1))
	return err
}

func TestStores(t *testing.T) {
	ca := certstest.NewAuthority(t)
	middle := ca.Below("middle")
	own := middle.IssueClient(pkix.Name{CommonName: "mover"}, time.Hour)
	text := func(path string) string { return string(must(os.ReadFile(path))) }
	root, between, leaf := must(certificatesOf(text(ca.File)))[0], must(certificatesOf(text(middle.File)))[0], must(certificatesOf(text(own.Cert)))[0]
	key, chain := must(tls.LoadX509KeyPair(own.Cert, own.Key)).PrivateKey, text(own.Cert)+text(middle.File)

	jks := keystore.New()
	entry := func(c *x509.Certificate) keystore.Certificate {
		return keystore.Certificate{Type: "X509", Content: c.Raw}
	}
	must(0, jks.SetTrustedCertificateEntry("caroot", keystore.TrustedCertificateEntry{Certificate: entry(root)}))
	must(0, jks.SetPrivateKeyEntry("mover", keystore.PrivateKeyEntry{
		PrivateKey: must(x509.MarshalPKCS8PrivateKey(key)), CertificateChain: []keystore.Certificate{entry(leaf), entry(between)}}, []byte("key-hunter2")))
	var jksBytes bytes.Buffer
	must(0, jks.Store(&jksBytes, []byte("hunter2")))
	jksFile := file(t, jksBytes.Bytes())
	// keytool may put the authority before the key's own certificate.
	p12 := file(t, must(pkcs12.Modern.Encode(key, root, []*x509.Certificate{between, leaf}, "hunter2")))
	p12Trust := file(t, must(pkcs12.Modern.EncodeTrustStore([]*x509.Certificate{root}, "hunter2")))
	encrypted := encode("ENCRYPTED PRIVATE KEY", must(pkcs8.MarshalPrivateKey(key, []byte("hunter2"), nil)))
	continued := strings.NewReplacer("\n", " \\\n  ").Replace

	const trust, keys, trustWord, storeWord, keyWord = "\nssl.truststore.location=", "\nssl.keystore.location=", "\nssl.truststore.password=", "\nssl.keystore.password=", "\nssl.key.password="
	for text, refusal := range map[string]string{
		trust + jksFile + keys + jksFile + storeWord + "hunter2" + keyWord + "key-hunter2":                                "",
		trust + p12Trust + trustWord + "hunter2" + keys + p12 + storeWord + "hunter2":                                     "",
		trust + p12 + trustWord + "hunter2" + keys + p12 + storeWord + "hunter2\nssl.keystore.type=JKS":                   "",
		trust + filepath.ToSlash(ca.File) + keys + file(t, encrypted+chain) + keyWord + "hunter2":                         "",
		"\nssl.ca.location=" + ca.File + "\nssl.key.location=" + own.Key + "\nssl.certificate.location=" + file(t, chain): "",
		"\nssl.truststore.certificates=" + continued(text(ca.File)) + "\nssl.keystore.key=" + continued(encrypted) +
			"\nssl.keystore.certificate.chain=" + continued(chain) + keyWord + "hunter2": "",

		trust + jksFile + trustWord + "not-hunter2": "ssl.truststore.location: its password is wrong",
		trust + p12Trust:                                                          "ssl.truststore.location: its password is wrong",
		trust + file(t, "hunter2"):                                                "not a JKS, PKCS12 or PEM store",
		trust + file(t, jksBytes.Bytes()[:100]):                                   "damaged",
		keys + p12 + storeWord + "not-hunter2":                                    "ssl.keystore.location: its password is wrong",
		keys + jksFile + storeWord + "hunter2":                                    "ssl.key.password is wrong",
		keys + file(t, encrypted+chain) + keyWord + "not-hunter2":                 "ssl.key.password is wrong",
		"\nssl.key.location=" + own.Key + "\nssl.certificate.location=" + ca.File: "none of the certificates belongs",
	} {
		c, kept, err := load(t, "security.protocol=SSL"+text)
		switch {
		case refusal != "":
			if err == nil || !strings.Contains(err.Error(), refusal) || strings.Contains(err.Error(), "hunter2") {
				t.Errorf("%s\ngot %v, want %q", text, err, refusal)
			}
		case err != nil:
			t.Errorf("%s\n%v", text, err)
		case kept[trustPassword]+kept[storePassword] != "":
			t.Errorf("%s\na store's password is sent", text)
		default:
			if err := handshake(t, c.TLS, "localhost", ca, ca); err != nil {
				t.Errorf("%s\n%v", text, err)
			}
		}
	}
}

func TestTheAuthorityIsCheckedEvenIfTheNameIsNot(t *testing.T) {
	ca, stranger := certstest.NewAuthority(t), certstest.NewAuthority(t)
	given := map[string]string{protocol: "SSL", trustPEM: string(must(os.ReadFile(ca.File)))}
	if handshake(t, must(New(given)).TLS, "other.test", ca, nil) == nil {
		t.Error("a certificate for another name was accepted")
	}
	given[checkName] = ""
	if err := handshake(t, must(New(given)).TLS, "other.test", ca, nil); err != nil {
		t.Error(err)
	}
	if handshake(t, must(New(given)).TLS, "localhost", stranger, nil) == nil {
		t.Error("a certificate of another authority was accepted")
	}
}

func FuzzClientProperties(f *testing.F) {
	f.Add(wrapped)
	f.Add(oauthLogin + jaasStart + `clientId='a' clientSecret=b extension_c="d\\"";`)
	f.Add("security.protocol=SSL\nssl.keystore.key=-----BEGIN ENCRYPTED PRIVATE KEY----- MAA= -----END ENCRYPTED PRIVATE KEY-----")
	f.Fuzz(func(t *testing.T, text string) {
		all, err := parse([]byte(text))
		if err != nil {
			return
		}
		if c, err := New(all); err == nil && (strings.HasSuffix(c.Protocol, "SSL") != (c.TLS != nil) || strings.HasPrefix(c.Protocol, "SASL") != (c.Login != nil)) {
			t.Fatalf("%q gave %v", text, c)
		}
	})
}
