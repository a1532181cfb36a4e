package clientconfig

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/magiconair/properties"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/oncelog/oncelog/internal/base/settings"
)

// fileBytesMax bounds the properties file and each store that it names.
const fileBytesMax = 4 << 20

// Load reads a properties file and the stores that it names. It returns the file's bootstrap servers,
// and the properties that New uses. Relative paths start at the working directory, as for Kafka's tools.
func Load(path string) (brokers []string, kept map[string]string, err error) {
	text, err := readFile(path)
	if err != nil {
		return nil, nil, invalid("%v", err)
	}
	all, err := parse(text)
	if err == nil {
		kept, err = Inline(all)
	}
	if err != nil {
		return nil, nil, invalid("%s: %v", path, err)
	}
	return Brokers(cmp.Or(all["bootstrap.servers"], all["metadata.broker.list"])), kept, nil
}

var listenerPrefix = regexp.MustCompile(`^(?i:(SASL_)?(PLAINTEXT|SSL))://`)

// Brokers splits a list of addresses. As in Kafka's clients, a protocol before one, such as SASL_SSL://, means nothing.
func Brokers(list string) []string {
	addresses := settings.SplitList(list)
	for i, address := range addresses {
		addresses[i] = listenerPrefix.ReplaceAllString(address, "")
	}
	return addresses
}

func readFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, fileBytesMax+1))
	if len(data) > fileBytesMax {
		return nil, fmt.Errorf("%s is over the limit of %d bytes", path, fileBytesMax)
	}
	return data, err
}

var (
	// librdkafka's files have no escapes, so a backslash in one of its own properties stands for itself.
	unescapedLine = regexp.MustCompile(`(?m)^[ \t]*(sasl\.(username|password|oauthbearer\.client\.(id|secret))|ssl\.(ca|key|certificate)\.location)[ \t]*=.*$`)
	lineNumber    = regexp.MustCompile(`^properties: Line (\d+)`)
)

func parse(data []byte) (map[string]string, error) {
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil || !utf8.Valid(data) || slices.Contains(data, 0) {
		return nil, errors.New("it is not a properties file in UTF-8")
	}
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data))
	text = unescapedLine.ReplaceAllStringFunc(text, func(line string) string { return strings.ReplaceAll(line, `\`, `\\`) })
	loaded, err := (&properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}).LoadBytes([]byte(text + "\n"))
	if err != nil { // The library's message quotes the line.
		if m := lineNumber.FindStringSubmatch(err.Error()); m != nil {
			return nil, fmt.Errorf(`line %s is not NAME=VALUE, or has a backslash that is not written as \\`, m[1])
		}
		return nil, errors.New("it is not a properties file")
	}
	values := loaded.Map()
	for name, value := range values {
		values[name] = strings.TrimSpace(value)
	}
	return values, nil
}

// Inline checks properties, and returns those that bear on connecting, with stores as PEM in place of their paths and passwords.
func Inline(all map[string]string) (map[string]string, error) {
	p, err := normalize(all)
	if err != nil {
		return nil, err
	}
	if len(p) == 0 && cmp.Or(all["bootstrap.servers"], all["metadata.broker.list"]) == "" {
		return nil, errors.New("it has neither security.protocol nor bootstrap.servers, so it is not a Kafka client's properties file")
	}
	if p.usesTLS() {
		if err := p.inlineStores(); err != nil {
			return nil, err
		}
	}
	maps.DeleteFunc(p, func(name, _ string) bool { return slices.Contains(fileProperties, name) })
	if _, err := New(p); err != nil {
		return nil, err
	}
	return p, nil
}

func (p props) inlineStores() error {
	for _, store := range []struct {
		location string
		read     func(data []byte) error
	}{
		{trustLocation, func(data []byte) (err error) {
			p[trustPEM], err = trustStore(data, p[trustPassword])
			return err
		}},
		{"ssl.certificate.location", func(data []byte) error {
			p[chainPEM] = string(data)
			return nil
		}},
		{"ssl.key.location", func(data []byte) error {
			p[keyPEM] = string(data)
			return nil
		}},
		{keyLocation, func(data []byte) (err error) {
			p[keyPEM], p[chainPEM], err = keyStore(data, p[storePassword], cmp.Or(p[keyPassword], p[storePassword]))
			delete(p, keyPassword)
			return err
		}},
	} {
		path := p[store.location]
		if path == "" || path == "probe" && store.location == trustLocation { // librdkafka's word for the system's authorities.
			continue
		}
		data, err := readFile(path)
		if err == nil {
			err = store.read(data)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", store.location, err)
		}
	}
	return nil
}
