<annotation><filename>p1.png</filename><object><name>owl</name><bndbox><xmin>1</xmin><ymin>3</ymin><xmax>21</xmax><ymax>22</ymax></bndbox></object></annotation>
