package compat

import (
	"context"
	"crypto/tls"
	"crypto/x509/pkix"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/oauth"

	"github.com/oncelog/oncelog/internal/testkit/certstest"
	"github.com/oncelog/oncelog/internal/testkit/oauthtest"
)

func TestClientsLogInWithTokensAndCertificates(t *testing.T) {
	oncelogOnly(t)
	t.Parallel()
	ca, clients, issuer := certstest.NewAuthority(t), certstest.NewAuthority(t), oauthtest.NewIssuer(t)
	flags := []string{"--set", "ssl.client.auth=requested", "--set", "ssl.truststore.location=" + clients.File, "--set", "connections.max.reauth.ms=5s"}
	for name, value := range issuer.Serve() {
		flags = append(flags, "--set", name+"="+value)
	}
	k := toolbox{broker: secured(t, ca, flags...)}
	token, files := issuer.Token("billing", time.Hour), clients.IssueClient(pkix.Name{CommonName: "reports", Organization: []string{"Shop, Inc."}}, time.Hour)
	tokenURL := "file://" + k.file("%s", token)
	k.jvm = startProcess(t, "tools", slices.Insert(javaCommand(t, "Tools"), 1, "-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls="+tokenURL))

	key, err := os.ReadFile(files.Key)
	must(t, err)
	cert, err := os.ReadFile(files.Cert)
	must(t, err)
	const module = "org.apache.kafka.common.security."
	trust := "ssl.truststore.type=PEM\nssl.truststore.location=" + ca.File
	root := k.file("%s\nsecurity.protocol=SASL_SSL\nsasl.mechanism=PLAIN\nsasl.jaas.config=%splain.PlainLoginModule required username=root password=\"root-secret\";", trust, module)
	byCertificate := k.file("%s\nsecurity.protocol=SSL\nssl.keystore.type=PEM\nssl.keystore.location=%s", trust, k.file("%s%s", key, cert))
	byToken := k.file("%s\nsecurity.protocol=SASL_SSL\nsasl.mechanism=OAUTHBEARER\nsasl.oauthbearer.token.endpoint.url=%s\n"+
		"sasl.login.callback.handler.class=%[3]soauthbearer.OAuthBearerLoginCallbackHandler\n"+
		"sasl.jaas.config=%[3]soauthbearer.OAuthBearerLoginModule required;", trust, tokenURL, module)
	k.tool("topics", "--command-config %s --create --topic shop --partitions 1", root).prints("Created")
	k.tool("acls", `--command-config %s --add --allow-principal User:billing --allow-principal 'User:CN=reports,O=Shop\, Inc.' --operation All --topic shop`, root).prints("Adding")

	k.run("java", func(k toolbox) {
		k.toolWithInput("java token\n", "console-producer", "--command-config %s --topic shop", byToken).prints()
		k.toolWithInput("java certificate\n", "console-producer", "--command-config %s --topic shop", byCertificate).prints()
	})
	k.run("librdkafka", func(k toolbox) {
		for way, config := range map[string]map[string]string{
			"token":       {"security.protocol": "SASL_SSL", "sasl.mechanisms": "OAUTHBEARER"},
			"certificate": {"security.protocol": "SSL", "ssl.certificate.location": files.Cert, "ssl.key.location": files.Key},
		} {
			config["bootstrap.servers"], config["ssl.ca.location"] = k.bootstrap(), ca.File
			run(k.t, nil, filepath.Join(installDir(k.t, "python"), "bin", "python"), "-B", "python/log_in.py", toJSON(k.t, config), "shop", "librdkafka "+way, token)
		}
	})
	k.run("franz-go", func(k toolbox) {
		send := func(cl *kgo.Client, way string) {
			must(k.t, cl.ProduceSync(k.ctx(), &kgo.Record{Topic: "shop", Value: fmt.Append(nil, "franz-go ", way)}).FirstErr())
		}
		send(k.client(kgo.DialTLSConfig(ca.ClientWith(files))), "certificate")
		var renewals atomic.Int32 // logins less connections
		cl := k.client(kgo.Dialer(func(ctx context.Context, network, host string) (net.Conn, error) {
			renewals.Add(-1)
			return (&tls.Dialer{Config: ca.Client()}).DialContext(ctx, network, host)
		}), kgo.SASL(oauth.Oauth(func(context.Context) (oauth.Auth, error) {
			renewals.Add(1)
			return oauth.Auth{Token: token}, nil
		})))
		send(cl, "token")
		for ctx := k.ctx(); renewals.Load() <= 0; time.Sleep(100 * time.Millisecond) {
			must(k.t, cl.Ping(ctx))
		}
	})
	k.tool("console-consumer", "--command-config %s --topic shop --partition 0 --offset earliest --max-messages 6", byToken).
		prints("java token", "java certificate", "librdkafka token", "librdkafka certificate", "franz-go token", "franz-go certificate")
}
