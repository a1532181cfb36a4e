package rest_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/oncelog/oncelog"
	"github.com/oncelog/oncelog/internal/serve/rest"
)

// These types hold the parts of OpenAPI that the tests check.
type (
	openAPI struct {
		Paths      map[string]map[string]operation
		Components struct{ Schemas map[string]schema }
	}
	operation struct {
		Parameters  []struct{ Name, In, Example string }
		RequestBody struct{ Content map[string]media }
		Responses   map[string]struct{ Content map[string]media }
	}
	media struct {
		Schema  schema
		Example json.RawMessage
	}
	schema struct {
		Ref        string `json:"$ref"`
		Type       any    // a name, or a list of them
		Items      *schema
		Properties map[string]schema
		Required   []string
	}
)

func (s *site) openAPI() (doc openAPI) {
	if err := json.Unmarshal([]byte(s.answers(200, "", "GET /openapi.json", "")), &doc); err != nil {
		s.t.Fatal(err)
	}
	return doc
}

func TestOpenAPIListsExactlyTheRoutes(t *testing.T) {
	served := []string{"GET /healthz", "GET /metrics", "GET /readyz"}
	for _, route := range rest.Routes() {
		served = append(served, route.Method+" "+route.Path)
	}
	for path, methods := range newSite(t, "t", oncelog.TopicOptions{}).openAPI().Paths {
		for method := range methods {
			route := strings.ToUpper(method) + " " + path
			if !slices.Contains(served, route) {
				t.Errorf("api/openapi.json has %s, which is not served", route)
			}
			served = slices.DeleteFunc(served, func(r string) bool { return r == route })
		}
	}
	if len(served) > 0 {
		t.Errorf("api/openapi.json lacks %q", served)
	}
}

// Each operation is called with its examples, and must answer and take parameters as described.
func TestOpenAPIExamplesWork(t *testing.T) {
	s := newSite(t, "orders", oncelog.TopicOptions{Settings: map[string]string{"dedup.window.ms": "1d"}})
	s.answers(200, "", "POST /v1/topics/orders/records", `{"key_base64":"/w==","value":null,"headers":{"h":"v"}}`)
	doc := s.openAPI()
	for _, template := range slices.Sorted(maps.Keys(doc.Paths)) {
		for method, op := range doc.Paths[template] {
			path, query, documented := template, url.Values{}, []string{}
			for _, p := range op.Parameters {
				path = strings.ReplaceAll(path, "{"+p.Name+"}", p.Example)
				if p.In == "query" {
					documented = append(documented, p.Name)
				}
				if p.In == "query" && p.Example != "" {
					query.Set(p.Name, p.Example)
				}
			}
			request, body := strings.ToUpper(method)+" "+path+"?"+query.Encode(), string(op.RequestBody.Content["application/json"].Example)
			answer := s.answers(200, "", request, body)
			for _, kind := range []string{"application/json", "application/x-ndjson"} {
				if content, ok := op.Responses["200"].Content[kind]; ok {
					doc.checkLines(t, request, content.Schema, answer)
				}
			}
			if len(documented) > 0 {
				_, list, _ := strings.Cut(s.answers(400, "unknown parameter", request+"&nonsense=1", body), "this route takes ")
				if taken := strings.Split(list, ", "); !slices.Equal(slices.Sorted(slices.Values(taken)), slices.Sorted(slices.Values(documented))) {
					t.Errorf("%s takes %q, and api/openapi.json says %q", request, taken, documented)
				}
			}
		}
	}
}

func (doc *openAPI) checkLines(t *testing.T, request string, want schema, answer string) {
	for line := range strings.SplitSeq(strings.TrimSpace(answer), "\n") {
		var value any
		if err := json.Unmarshal([]byte(line), &value); err != nil {
			t.Fatalf("%s gave %q: %v", request, line, err)
		}
		doc.check(t, request+": ", want, value)
	}
}

func (doc *openAPI) check(t *testing.T, at string, want schema, value any) {
	if name, ok := strings.CutPrefix(want.Ref, "#/components/schemas/"); ok {
		want = doc.Components.Schemas[name]
	}
	kind := map[string]string{"<nil>": "null", "bool": "boolean", "float64": "integer", "string": "string"}[fmt.Sprintf("%T", value)]
	switch value := value.(type) {
	case []any:
		if kind = "array"; want.Items != nil {
			for _, item := range value {
				doc.check(t, at+"[]", *want.Items, item)
			}
		}
	case map[string]any:
		kind = "object"
		for name, field := range value {
			doc.check(t, at+"."+name, want.Properties[name], field)
		}
		for _, name := range want.Required {
			if _, ok := value[name]; !ok {
				t.Errorf("%s lacks %s", at, name)
			}
		}
	}
	if !strings.Contains(fmt.Sprint(want.Type), kind) {
		t.Errorf("%s is of type %s, and api/openapi.json says %v", at, kind, want.Type)
	}
}
