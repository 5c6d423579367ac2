// Prints what GitHub's own parser finds wrong. Usage, in a repository: node parse_workflows.cjs BUNDLE FILE...
const fs = require("fs");
const [bundle, ...names] = process.argv.slice(2);
const parser = require(bundle);

const read = (name) => ({ name, content: fs.readFileSync(name, "utf8") });
const called = { getFileContent: async (reference) => read(reference.path) };

async function check(name) {
  const isAction = name.endsWith("/action.yml");
  const parse = isAction ? parser.parseAction : parser.parseWorkflow;
  const { context, value } = parse(read(name), new parser.NoOperationTraceWriter());
  if (value && !isAction) {
    await parser.convertWorkflowTemplate(context, value, called, { fetchReusableWorkflowDepth: 1 });
  }
  for (const error of context.errors.getErrors()) {
    console.log(error.message);
    process.exitCode = 1;
  }
}

names.forEach(check);
