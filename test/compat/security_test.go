package compat

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/oncelog/oncelog/internal/testkit/certstest"
	"github.com/oncelog/oncelog/internal/testkit/testrig"
)

// secured starts servers with TLS on every port and --auth, whose one user is the admin root.
func secured(t *testing.T, ca *certstest.Authority, flags ...string) *broker {
	password := filepath.Join(t.TempDir(), "password")
	must(t, os.WriteFile(password, []byte("root-secret\n"), 0o600))
	web := &http.Client{Transport: &http.Transport{TLSClientConfig: ca.Client(), DisableKeepAlives: true}}
	return private(t, brokerKinds[0], func(nodes testrig.Cluster) {
		run(t, nil, nodes[0].Argv[0], "user", "add", "root", "--admin", "--data", nodes[0].DataDir(), "--new-password-file", password)
		for _, n := range nodes {
			files := ca.Issue(t.TempDir(), n.Addr)
			n.Argv = append(n.Argv, "--auth", "--tls-cert", files.Cert, "--tls-key", files.Key, "--tls-peer-ca", files.PeerCA)
			n.Argv = append(n.Argv, flags...)
			n.Ready = func() error {
				res, err := web.Get("https://root:root-secret@" + n.HTTPAddr + "/metrics")
				if err != nil {
					return err
				}
				defer res.Body.Close()
				return need(res.StatusCode == http.StatusOK, "status %d", res.StatusCode)
			}
		}
	})
}

func TestClientsLogInOverTLS(t *testing.T) {
	oncelogOnly(t)
	t.Parallel()
	ca := certstest.NewAuthority(t)
	k := secured(t, ca).toolbox()
	javaConfig := func(mechanism, user, password string) string {
		module := "scram.ScramLoginModule"
		if mechanism == "PLAIN" {
			module = "plain.PlainLoginModule"
		}
		return k.file("security.protocol=SASL_SSL\nssl.truststore.type=PEM\nssl.truststore.location=%s\nsasl.mechanism=%s\n"+
			"sasl.jaas.config=org.apache.kafka.common.security.%s required username=%q password=%q;\n", ca.File, mechanism, module, user, password)
	}
	root := javaConfig("SCRAM-SHA-512", "root", "root-secret")

	k.run("kafka-configs and kafka-acls", func(k toolbox) {
		k.tool("topics", "--command-config %s --create --topic shop --partitions 1", root).prints("Created")
		for _, mechanism := range []string{"SCRAM-SHA-256", "SCRAM-SHA-512"} {
			k.tool("configs", "--command-config %s --alter --entity-type users --entity-name ann --add-config %s=[iterations=8192,password=ann-secret]", root, mechanism).prints("Completed")
		}
		k.tool("configs", "--command-config %s --describe --entity-type users --entity-name ann", root).prints("SCRAM-SHA-256=iterations=8192", "SCRAM-SHA-512")
		k.tool("acls", "--command-config %s --add --allow-principal User:ann --producer --consumer --topic shop --group shop- --resource-pattern-type prefixed", root).prints("Adding")
		k.tool("acls", "--command-config %s --add --deny-principal User:ann --operation All --topic shop-audit", root).prints("Adding")
		k.tool("acls", "--command-config %s --list --topic shop-audit --resource-pattern-type match", root).prints("operation=WRITE, permissionType=ALLOW", "operation=ALL, permissionType=DENY")
		k.tool("acls", "--command-config %s --remove --force --deny-principal User:ann --operation All --topic shop-audit", root).prints()
		k.tool("acls", "--command-config %s --list", root).prints("resourceType=GROUP, name=shop-, patternType=PREFIXED").omits("DENY")
	})

	mechanisms := []string{"SCRAM-SHA-256", "SCRAM-SHA-512", "PLAIN"}
	var sent []string
	send := func(client, mechanism string) string {
		sent = append(sent, client+" "+mechanism)
		return sent[len(sent)-1]
	}
	k.run("java", func(k toolbox) {
		for _, m := range mechanisms {
			config := javaConfig(m, "ann", "ann-secret")
			k.toolWithInput(send("java", m)+"\n", "console-producer", "--command-config %s --topic shop", config).prints()
			k.tool("console-consumer", "--command-config %s --topic shop --group shop-%s --from-beginning --max-messages %d", config, m, len(sent)).prints(sent...)
		}
		k.tool("topics", "--command-config %s --delete --topic shop", javaConfig("PLAIN", "ann", "ann-secret")).complains("lacks the right to delete")
		k.tool("topics", "--command-config %s --list", javaConfig("SCRAM-SHA-256", "ann", "wrong")).complains("wrong user name or password")
	})
	k.run("librdkafka", func(k toolbox) {
		for _, m := range mechanisms {
			argv := []string{kcat(k.t), "-q", "-b", k.bootstrap(), "-t", "shop"}
			for setting := range strings.FieldsSeq("security.protocol=SASL_SSL sasl.username=ann sasl.password=ann-secret enable.idempotence=true sasl.mechanisms=" + m) {
				argv = append(argv, "-X", setting)
			}
			argv = append(argv, "-X", "ssl.ca.location="+ca.File)
			run(k.t, strings.NewReader(send("librdkafka", m)+"\n"), append(argv, "-P")...)
			got := run(k.t, nil, append(argv, "-C", "-e")...)
			must(k.t, need(strings.Contains(got, strings.Join(sent, "\n")), "with %s kcat read %q", m, got))
		}
	})
	k.run("franz-go", func(k toolbox) {
		ann := scram.Auth{User: "ann", Pass: "ann-secret"}
		for _, m := range []sasl.Mechanism{ann.AsSha256Mechanism(), ann.AsSha512Mechanism()} {
			cl := k.client(kgo.DialTLSConfig(ca.Client()), kgo.SASL(m), kgo.ConsumeTopics("shop"), kgo.ConsumerGroup("shop-go-"+m.Name()))
			must(k.t, cl.ProduceSync(k.ctx(), &kgo.Record{Topic: "shop", Value: []byte(send("franz-go", m.Name()))}).FirstErr())
			var got []string
			for len(got) < len(sent) {
				fetches := cl.PollFetches(k.ctx())
				must(k.t, fetches.Err())
				fetches.EachRecord(func(r *kgo.Record) { got = append(got, string(r.Value)) })
			}
			must(k.t, need(fmt.Sprint(got) == fmt.Sprint(sent), "with %s franz-go read %q", m.Name(), got))
		}
	})
}
